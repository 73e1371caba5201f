"""Before, during and after a real trade."""
