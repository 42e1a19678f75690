"""The rules that judge a launch."""
