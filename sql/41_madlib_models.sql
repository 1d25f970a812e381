-- Tables of architectures, of configurations and of custom functions.

CREATE OR REPLACE FUNCTION load_model(
    keras_model_arch_table text, model_arch json, model_weights bytea DEFAULT NULL,
    name text DEFAULT NULL, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table,
        'model_arch', model_arch::pg_catalog.text, 'name', name, 'description', description),
        model_weights)
$$;
COMMENT ON FUNCTION load_model IS
    'Adds a family or a Keras model, with any starting weights, to an architecture table.';

CREATE OR REPLACE FUNCTION load_keras_model(
    keras_model_arch_table text, model_arch json, model_weights bytea DEFAULT NULL,
    name text DEFAULT NULL, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_keras_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table,
        'model_arch', model_arch::pg_catalog.text, 'name', name, 'description', description),
        model_weights)
$$;
COMMENT ON FUNCTION load_keras_model IS
    'MADlib''s name for load_model.';

CREATE OR REPLACE FUNCTION delete_model(
    keras_model_arch_table text, model_id integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table, 'model_id', model_id))
$$;
COMMENT ON FUNCTION delete_model IS
    'Removes an architecture, and the table with its last one.';

CREATE OR REPLACE FUNCTION delete_keras_model(
    keras_model_arch_table text, model_id integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_keras_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table, 'model_id', model_id))
$$;
COMMENT ON FUNCTION delete_keras_model IS
    'MADlib''s name for delete_model.';

CREATE OR REPLACE FUNCTION generate_model_configs(
    model_arch_table text, model_selection_table text, model_id_list integer[],
    compile_params_grid text, fit_params_grid text, search_type text DEFAULT 'grid',
    num_configs integer DEFAULT NULL, random_state integer DEFAULT NULL,
    object_table text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('generate_model_configs', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_selection_table', model_selection_table,
        'model_id_list', model_id_list, 'compile_params_grid', compile_params_grid,
        'fit_params_grid', fit_params_grid, 'search_type', search_type, 'num_configs', num_configs,
        'random_state', random_state, 'object_table', object_table))
$$;
COMMENT ON FUNCTION generate_model_configs IS
    'Adds a whole grid, or random points of it, to a model-selection table.';

CREATE OR REPLACE FUNCTION load_model_selection_table(
    model_arch_table text, model_selection_table text, model_id_list integer[],
    compile_params_list varchar[], fit_params_list varchar[], object_table text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_model_selection_table', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_selection_table', model_selection_table,
        'model_id_list', model_id_list, 'compile_params_list', compile_params_list,
        'fit_params_list', fit_params_list, 'object_table', object_table))
$$;
COMMENT ON FUNCTION load_model_selection_table IS
    'Writes every combination of some models and parameter strings into a new table.';

CREATE OR REPLACE FUNCTION load_custom_function(
    object_table text, object text, name text, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'name', name, 'description', description),
        pg_catalog.convert_to(object, 'UTF8'))
$$;
COMMENT ON FUNCTION load_custom_function(text, text, text, text) IS
    'Adds a loss or metric, as Python source over torch tensors. For superusers only.';

CREATE OR REPLACE FUNCTION load_custom_function(
    object_table text, object bytea, name text, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'name', name, 'description', description),
        object)
$$;
COMMENT ON FUNCTION load_custom_function(text, bytea, text, text) IS
    'Adds a loss or metric, as Python source in UTF-8. For superusers only.';

CREATE OR REPLACE FUNCTION load_top_k_accuracy_function(
    object_table text, k integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_top_k_accuracy_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'k', k))
$$;
COMMENT ON FUNCTION load_top_k_accuracy_function IS
    'Adds the metric top_<k>_accuracy. For superusers only.';

CREATE OR REPLACE FUNCTION delete_custom_function(
    object_table text, id integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'id', id))
$$;
COMMENT ON FUNCTION delete_custom_function(text, integer) IS
    'Removes a custom function, and the table with its last one. For superusers only.';

CREATE OR REPLACE FUNCTION delete_custom_function(
    object_table text, name text)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'name', name))
$$;
COMMENT ON FUNCTION delete_custom_function(text, text) IS
    'Removes a custom function by its name. For superusers only.';

REVOKE ALL ON FUNCTION
    load_model, load_keras_model, delete_model, delete_keras_model, generate_model_configs,
    load_model_selection_table, load_custom_function(text, text, text, text),
    load_custom_function(text, bytea, text, text), load_top_k_accuracy_function,
    delete_custom_function(text, integer), delete_custom_function(text, text)
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    load_model, load_keras_model, delete_model, delete_keras_model, generate_model_configs,
    load_model_selection_table, load_custom_function(text, text, text, text),
    load_custom_function(text, bytea, text, text), load_top_k_accuracy_function,
    delete_custom_function(text, integer), delete_custom_function(text, text)
TO automl_user;
