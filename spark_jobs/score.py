"""``bigops run`` as a Spark application. It takes the same arguments and options.

spark-submit --driver-memory 4g spark_jobs/score.py MODEL INPUT OUTPUT
"""

from bigops.cli.commands import run

if __name__ == "__main__":
    run()
