"""Running a job. job.py is the place to start: it lists the stages, each of which is a module in stages/.

loop.py then takes the steps of trainer.py, and recorder.py writes all that leaves the running job.
"""
