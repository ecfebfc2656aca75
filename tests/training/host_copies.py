"""What a GPU would copy back to the host, read from TensorFlow's registry of GPU kernels."""

import tensorflow as tf
from tensorflow.python.framework import kernels


def _gpu_kernel(op):
    """None if the op would run on the CPU."""

    def fits(kernel):
        allowed = {each.name: each.allowed_values.list.type for each in kernel.constraint}
        attributes = op.node_def.attr
        return all(attributes[name].type in types for name, types in allowed.items())

    registered = kernels.get_registered_kernels_for_op(op.type).kernel
    usable = [k for k in registered if k.device_type in ("GPU", "DEFAULT") and fits(k)]
    usable.sort(key=lambda kernel: kernel.device_type != "GPU")
    return usable[0] if usable and "CPU" not in op.device else None


def _on_host(op, arguments):
    """For each tensor of these input or output arguments, whether the op has it in host memory."""
    kernel, attributes, found = _gpu_kernel(op), op.node_def.attr, []
    for argument in arguments:
        count = attributes[argument.number_attr].i if argument.number_attr else 1
        if argument.type_list_attr:
            count = len(attributes[argument.type_list_attr].list.type)
        found += [kernel is None or argument.name in kernel.host_memory_arg] * count
    return found


def copies_to_host(graph):
    """The tensors that are made in a GPU's memory, and that an op needs in the host's."""
    copied, seen = set(), set()

    def source(tensor):  # the optimizer removes these
        while tensor.op.type in ("Identity", "IdentityN"):
            tensor = tensor.op.inputs[tensor.value_index]
        return tensor

    pending = [source(tensor).op for tensor in graph.outputs]
    while pending:
        if (op := pending.pop()) in seen:
            continue
        seen.add(op)
        for tensor, needed in zip(op.inputs, _on_host(op, op.op_def.input_arg), strict=True):
            pending.append(maker := (tensor := source(tensor)).op)
            is_computed = maker.type not in ("Const", "Placeholder") and tensor.dtype != tf.resource
            is_there = _on_host(maker, maker.op_def.output_arg)[tensor.value_index]
            if needed and is_computed and not is_there:
                copied.add(tensor.ref())
    return [reference.deref() for reference in copied]
