"""What this site offers rankpin, and the fix for each thing that it lacks."""
