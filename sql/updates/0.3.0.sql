-- _automl_committing takes their place.
DROP PROCEDURE IF EXISTS _automl_run, _automl_run_job_python;
