from hypothesis import settings

from official_bert.startup import import_tensorflow_quietly

import_tensorflow_quietly()

import tensorflow as tf  # noqa: E402

# Two logical processors let the distribution tests run in this process.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")
