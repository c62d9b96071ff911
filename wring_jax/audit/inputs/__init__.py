"""Step 1 of an audit, which classification, fitting and studies share: from what a user gives to arrays."""
