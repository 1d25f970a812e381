-- Training step by step. `use_caching` is accepted, and data is always cached.

CREATE OR REPLACE FUNCTION fit_model(
    source_table text, model text, model_arch_table text, model_id integer, compile_params text,
    fit_params text, num_iterations integer, use_gpus boolean DEFAULT NULL,
    validation_table text DEFAULT NULL, metrics_compute_frequency integer DEFAULT NULL,
    warm_start boolean DEFAULT NULL, name text DEFAULT NULL, description text DEFAULT NULL,
    object_table text DEFAULT NULL, target text DEFAULT NULL, features text DEFAULT NULL,
    exclude text DEFAULT NULL, id_col text DEFAULT NULL, task text DEFAULT NULL,
    family text DEFAULT NULL, model_params_grid text DEFAULT NULL, signal_table text DEFAULT NULL,
    signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    signal_channels text DEFAULT NULL, window_size integer DEFAULT NULL,
    window_step integer DEFAULT NULL, validation_split float8 DEFAULT NULL,
    group_col text DEFAULT NULL, weight_col text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('fit_model', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model, 'model_arch_table', model_arch_table,
        'model_id', model_id, 'compile_params', compile_params, 'fit_params', fit_params,
        'num_iterations', num_iterations, 'use_gpus', use_gpus,
        'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'object_table', object_table, 'target', target,
        'features', features, 'exclude', exclude, 'id_col', id_col, 'task', task, 'family', family,
        'model_params_grid', model_params_grid, 'signal_table', signal_table,
        'signal_key', signal_key, 'signal_order', signal_order, 'signal_channels', signal_channels,
        'window_size', window_size, 'window_step', window_step,
        'validation_split', validation_split, 'group_col', group_col, 'weight_col', weight_col))
$$;
COMMENT ON FUNCTION fit_model IS
    'Trains one configuration on packed or ordinary rows.';

CREATE OR REPLACE FUNCTION madlib_keras_fit(
    source_table text, model text, model_arch_table text, model_id integer, compile_params text,
    fit_params text, num_iterations integer, use_gpus boolean DEFAULT false,
    validation_table text DEFAULT NULL, metrics_compute_frequency integer DEFAULT NULL,
    warm_start boolean DEFAULT NULL, name text DEFAULT NULL, description text DEFAULT NULL,
    object_table text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_fit', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model, 'model_arch_table', model_arch_table,
        'model_id', model_id, 'compile_params', compile_params, 'fit_params', fit_params,
        'num_iterations', num_iterations, 'use_gpus', use_gpus IS TRUE,
        'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'object_table', object_table, 'as_madlib', true))
$$;
COMMENT ON FUNCTION madlib_keras_fit IS
    'Trains one configuration on packed rows, as MADlib does.';

CREATE OR REPLACE FUNCTION fit_multiple_models(
    source_table text, model_output_table text, model_selection_table text, num_iterations integer,
    use_gpus boolean DEFAULT NULL, validation_table text DEFAULT NULL,
    metrics_compute_frequency integer DEFAULT NULL, warm_start boolean DEFAULT false,
    name text DEFAULT NULL, description text DEFAULT NULL, use_caching boolean DEFAULT false,
    target text DEFAULT NULL, features text DEFAULT NULL, exclude text DEFAULT NULL,
    id_col text DEFAULT NULL, task text DEFAULT NULL, family text DEFAULT NULL,
    model_params_grid text DEFAULT NULL, signal_table text DEFAULT NULL,
    signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    signal_channels text DEFAULT NULL, window_size integer DEFAULT NULL,
    window_step integer DEFAULT NULL, validation_split float8 DEFAULT NULL,
    group_col text DEFAULT NULL, weight_col text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('fit_multiple_models', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model_output_table,
        'model_selection_table', model_selection_table, 'num_iterations', num_iterations,
        'use_gpus', use_gpus, 'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'target', target, 'features', features,
        'exclude', exclude, 'id_col', id_col, 'task', task, 'family', family,
        'model_params_grid', model_params_grid, 'signal_table', signal_table,
        'signal_key', signal_key, 'signal_order', signal_order, 'signal_channels', signal_channels,
        'window_size', window_size, 'window_step', window_step,
        'validation_split', validation_split, 'group_col', group_col, 'weight_col', weight_col))
$$;
COMMENT ON FUNCTION fit_multiple_models IS
    'Trains every configuration of a model-selection table on packed or ordinary rows.';

CREATE OR REPLACE FUNCTION madlib_keras_fit_multiple_model(
    source_table text, model_output_table text, model_selection_table text, num_iterations integer,
    use_gpus boolean DEFAULT false, validation_table text DEFAULT NULL,
    metrics_compute_frequency integer DEFAULT NULL, warm_start boolean DEFAULT false,
    name text DEFAULT NULL, description text DEFAULT NULL, use_caching boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_fit_multiple_model', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model_output_table,
        'model_selection_table', model_selection_table, 'num_iterations', num_iterations,
        'use_gpus', use_gpus IS TRUE, 'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'as_madlib', true))
$$;
COMMENT ON FUNCTION madlib_keras_fit_multiple_model IS
    'Trains every configuration of a model-selection table on packed rows, as MADlib does.';

CREATE OR REPLACE FUNCTION madlib_keras_automl(
    source_table text, model_output_table text, model_arch_table text, model_selection_table text,
    model_id_list integer[], compile_params_grid text, fit_params_grid text,
    automl_method text DEFAULT 'hyperband', automl_params text DEFAULT NULL,
    random_state integer DEFAULT NULL, object_table text DEFAULT NULL,
    use_gpus boolean DEFAULT false, validation_table text DEFAULT NULL,
    metrics_compute_frequency integer DEFAULT NULL, name text DEFAULT NULL,
    description text DEFAULT NULL, use_caching boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_automl', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model_output_table', model_output_table,
        'model_arch_table', model_arch_table, 'model_selection_table', model_selection_table,
        'model_id_list', model_id_list, 'compile_params_grid', compile_params_grid,
        'fit_params_grid', fit_params_grid, 'automl_method', automl_method,
        'automl_params', automl_params, 'random_state', random_state, 'object_table', object_table,
        'use_gpus', use_gpus IS TRUE, 'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'name', name,
        'description', description))
$$;
COMMENT ON FUNCTION madlib_keras_automl IS
    'Searches as automl_fit does, with MADlib''s defaults and only its tables.';

REVOKE ALL ON FUNCTION
    fit_model, madlib_keras_fit, fit_multiple_models, madlib_keras_fit_multiple_model,
    madlib_keras_automl
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    fit_model, madlib_keras_fit, fit_multiple_models, madlib_keras_fit_multiple_model,
    madlib_keras_automl
TO automl_user;
