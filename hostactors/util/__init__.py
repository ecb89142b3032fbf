"""Infrastructure that is not specific to any feature: tasks, child processes, files and clocks."""
