"""The few calls that join two parts."""
