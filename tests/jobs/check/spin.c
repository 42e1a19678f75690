// spin BUSY SLEEPING SECONDS: so many threads compute, and so many wake now and then, as helpers do.
// It prints a line once they have all started.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *compute(void *unused) {
    for (volatile unsigned turns = 0;; turns++) {}
    return unused;
}

static void *doze(void *unused) {
    for (;;) usleep(100000);
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int busy = atoi(argv[1]), sleeping = atoi(argv[2]);
    for (int i = 0; i < sleeping + busy; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, i < sleeping ? doze : compute, NULL);
    }
    puts("spinning");
    fflush(stdout);
    usleep(1e6 * atof(argv[3]));
}
