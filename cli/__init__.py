"""One thin module per command. All printing happens here."""
