"""The driver for many machines. Only this folder imports `temporalio`, and a job on one machine never loads it."""
