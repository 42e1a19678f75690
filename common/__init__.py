"""What two or more parts of rankpin need."""
