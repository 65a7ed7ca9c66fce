"""Many runs: the jobs, the results and their folder."""
