from hypothesis import HealthCheck, settings

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
