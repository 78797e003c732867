from tests.jobs.conftest import private_cache, town  # noqa: F401
