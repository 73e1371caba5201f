from tests.experiments_folder.support import cli  # noqa: F401
