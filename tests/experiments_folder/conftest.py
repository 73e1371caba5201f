from tests.experiments_folder.support import cli, forget_experiments  # noqa: F401
