"""Node + Request -> Plan, as a pure function, so that every rank computes the same plan."""
