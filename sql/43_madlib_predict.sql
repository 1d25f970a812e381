-- Evaluation and prediction with MADlib's output columns.

CREATE OR REPLACE FUNCTION madlib_keras_evaluate(
    model_table text, test_table text, output_table text, use_gpus boolean DEFAULT NULL,
    mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_evaluate', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'output_table', output_table,
        'use_gpus', use_gpus, 'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_evaluate IS
    'Writes a model''s loss and first metric on packed rows into a new table.';

CREATE OR REPLACE FUNCTION madlib_keras_predict(
    model_table text, test_table text, id_col text, independent_varname text, output_table text,
    pred_type text DEFAULT 'prob', use_gpus boolean DEFAULT false, mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'id_col', id_col,
        'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pred_type, 'use_gpus', use_gpus, 'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_predict(text, text, text, text, text, text, boolean, integer) IS
    'Predicts with a trained model: every class (prob) or the best (response).';

CREATE OR REPLACE FUNCTION madlib_keras_predict(
    model_table text, test_table text, id_col text, independent_varname text, output_table text,
    pred_type integer, use_gpus boolean DEFAULT false, mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'id_col', id_col,
        'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('top', pred_type), 'use_gpus', use_gpus,
        'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_predict(text, text, text, text, text, integer, boolean, integer) IS
    'Predicts with a trained model: the likeliest so many classes.';

CREATE OR REPLACE FUNCTION madlib_keras_predict(
    model_table text, test_table text, id_col text, independent_varname text, output_table text,
    pred_type float8, use_gpus boolean DEFAULT false, mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'id_col', id_col,
        'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('threshold', pred_type), 'use_gpus', use_gpus,
        'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_predict(text, text, text, text, text, float8, boolean, integer) IS
    'Predicts with a trained model: the classes above a probability.';

CREATE OR REPLACE FUNCTION madlib_keras_predict_byom(
    model_arch_table text, model_id integer, test_table text, id_col text,
    independent_varname text, output_table text, pred_type text DEFAULT 'prob',
    use_gpus boolean DEFAULT NULL, class_values text[] DEFAULT NULL,
    normalizing_const float8 DEFAULT NULL, dependent_count integer DEFAULT 1)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict_byom', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_id', model_id, 'test_table', test_table,
        'id_col', id_col, 'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pred_type, 'use_gpus', use_gpus, 'class_values', class_values,
        'normalizing_const', normalizing_const, 'dependent_count', dependent_count))
$$;
COMMENT ON FUNCTION madlib_keras_predict_byom(
    text, integer, text, text, text, text, text, boolean, text[], float8, integer) IS
    'Predicts with a Keras model of an architecture table: every class (prob) or the best (response).';

CREATE OR REPLACE FUNCTION madlib_keras_predict_byom(
    model_arch_table text, model_id integer, test_table text, id_col text,
    independent_varname text, output_table text, pred_type integer, use_gpus boolean DEFAULT NULL,
    class_values text[] DEFAULT NULL, normalizing_const float8 DEFAULT NULL,
    dependent_count integer DEFAULT 1)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict_byom', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_id', model_id, 'test_table', test_table,
        'id_col', id_col, 'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('top', pred_type), 'use_gpus', use_gpus,
        'class_values', class_values, 'normalizing_const', normalizing_const,
        'dependent_count', dependent_count))
$$;
COMMENT ON FUNCTION madlib_keras_predict_byom(
    text, integer, text, text, text, text, integer, boolean, text[], float8, integer) IS
    'Predicts with a Keras model of an architecture table: the likeliest so many classes.';

CREATE OR REPLACE FUNCTION madlib_keras_predict_byom(
    model_arch_table text, model_id integer, test_table text, id_col text,
    independent_varname text, output_table text, pred_type float8, use_gpus boolean DEFAULT NULL,
    class_values text[] DEFAULT NULL, normalizing_const float8 DEFAULT NULL,
    dependent_count integer DEFAULT 1)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict_byom', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_id', model_id, 'test_table', test_table,
        'id_col', id_col, 'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('threshold', pred_type), 'use_gpus', use_gpus,
        'class_values', class_values, 'normalizing_const', normalizing_const,
        'dependent_count', dependent_count))
$$;
COMMENT ON FUNCTION madlib_keras_predict_byom(
    text, integer, text, text, text, text, float8, boolean, text[], float8, integer) IS
    'Predicts with a Keras model of an architecture table: the classes above a probability.';

REVOKE ALL ON FUNCTION
    madlib_keras_evaluate,
    madlib_keras_predict(text, text, text, text, text, text, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, integer, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, float8, boolean, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, text, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, integer, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, float8, boolean, text[], float8, integer)
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    madlib_keras_evaluate,
    madlib_keras_predict(text, text, text, text, text, text, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, integer, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, float8, boolean, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, text, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, integer, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, float8, boolean, text[], float8, integer)
TO automl_user;
