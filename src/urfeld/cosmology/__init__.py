"""Parameters, growth and the linear spectrum."""
