"""nn.h, optim.h, models.h and weights.h for tests."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_void_p

import c_api as c
from c_api import checked, function, struct

WeightOptions = struct("WeightOptions", no_bias=c_bool, weight_init=c_void_p, bias_init=c_void_p)
ConvolutionOptions = struct(
    "ConvolutionOptions", kernel=c.Pair, conv=c.ConvOptions, weights=WeightOptions
)
BatchNormOptions = struct(
    "BatchNormOptions", training=c_bool, momentum=c_double, epsilon=c_double, weight_init=c_void_p
)
Schedule = struct(
    "Schedule", cosine=c_int, warmup_steps=c_int64, total_steps=c_int64, final_rate=c_double
)
Update = struct(
    "Update",
    rate=c_double,
    schedule=Schedule,
    weight_decay=c_double,
    decay_skips_biases_and_norms=c_bool,
    prefix=c_char_p,
)
SgdOptions = struct("SgdOptions", update=Update, momentum=c_double, nesterov=c_bool)
AdamwOptions = struct(
    "AdamwOptions", update=Update, beta1=c_double, beta2=c_double, epsilon=c_double
)
ModelInfo = struct("ModelInfo", name=c_char_p, stem=c_char_p, head=c_char_p)
ModelOptions = struct(
    "ModelOptions",
    classes=c_int64,
    training=c_bool,
    drop=c_double,
    drop_path=c_double,
    no_layer_scale=c_bool,
)
LoadOptions = struct(
    "LoadOptions",
    roles=c_uint,
    head=c_char_p,
    stem=c_char_p,
    always_replace_head=c_bool,
    aliases=c_void_p,
    alias_count=c_size_t,
)
LoadReport = struct("LoadReport", head_replaced=c_bool, file_classes=c_int64, stem_summed=c_bool)

MODEL_ROLES = c.Role.PARAMETER | c.Role.BUFFER


def _builder(name, *parameters):
    return function(name, c_void_p, c_void_p, *parameters)


linear = _builder("linear", c_char_p, c_void_p, c_int64, WeightOptions)
convolution = _builder("convolution", c_char_p, c_void_p, c_int64, ConvolutionOptions)
batch_norm = _builder("batch_norm", c_char_p, c_void_p, BatchNormOptions)
layer_norm = _builder("layer_norm", c_char_p, c_void_p, c_int, c_double)
cross_entropy = _builder("cross_entropy", c_void_p, c_void_p, c_double)
mean_squared_error = _builder("mean_squared_error", c_void_p, c_void_p)
model = _builder("model", c_char_p, c_void_p, ModelOptions)


def _optimizer(name, options):
    optimizer = function(name, c.Optimizer, c_void_p)(ctypes.addressof(options))
    optimizer.options = options  # It is only borrowed.
    return optimizer


def sgd(update, **options):
    return _optimizer("sgd", SgdOptions(update, **options))


def adamw(update, **options):
    return _optimizer("adamw", AdamwOptions(update, **options))


def built_in_models():
    """Their ModelInfo by name."""
    at = function("model_at", POINTER(ModelInfo), c_size_t)
    listed = (at(i)[0] for i in range(function("model_count", c_size_t)()))
    return {info.name.decode(): info for info in listed}


def save_weights(state, path):
    checked("weights_save", c_void_p, c_char_p, c_void_p)(state, str(path), None)


def load_weights(state, path, **options):
    report = LoadReport()
    load = checked("weights_load", c_void_p, c_char_p, POINTER(LoadOptions), POINTER(LoadReport))
    load(state, str(path), LoadOptions(**options), report)
    return report
