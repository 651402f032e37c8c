"""Generated Java in a Spark application. All use of Spark's private objects is here."""
