"""XGBoost, LightGBM and CatBoost. An object is read through its own file format."""
