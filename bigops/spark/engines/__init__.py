"""Running one stage of a plan on a DataFrame: as SQL, as Java or in Python."""
