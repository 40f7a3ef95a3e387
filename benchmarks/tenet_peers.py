"""Peer implementations of TENet12 with MTConv: in Keras, and branch by branch in PyTorch.

Both networks have 114,348 parameters.
"""

SCALES = (9, 7, 5, 3)
STRIDES = (2, 1, 1, 1) * 3


def build_keras_model(frames, scales, batch_size=None):
    import tf_keras as keras
    from tf_keras import layers

    def apply_pointwise(x, width, stride=1):
        x = layers.Conv2D(width, 1, strides=stride, use_bias=False)(x)
        return layers.BatchNormalization()(x)

    features = layers.Input((frames, 1, 40), batch_size)
    x = layers.BatchNormalization()(layers.Conv2D(32, (3, 1), padding="same")(features))
    for stride in STRIDES:
        y = layers.ReLU()(apply_pointwise(x, 96))
        branches = [
            layers.DepthwiseConv2D((scale, 1), stride, padding="same", use_bias=False)(y)
            for scale in scales
        ]
        y = layers.Add()(branches) if len(branches) > 1 else branches[0]
        y = layers.ReLU()(layers.BatchNormalization()(y))
        shortcut = x if stride == 1 else layers.ReLU()(apply_pointwise(x, 32, stride))
        x = layers.ReLU()(apply_pointwise(y, 32) + shortcut)
    logits = layers.Dense(12)(layers.Dropout(0.1)(layers.GlobalAveragePooling2D()(x)))
    return keras.Model(features, logits)


def create_litert_inference(window_count, batch_size):
    """Return a call that runs TENet12, with its branches merged, on windows of one second."""
    import numpy as np
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    model = build_keras_model(98, SCALES[:1], batch_size)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    interpreter = Interpreter(model_content=converter.convert(), num_threads=1)
    interpreter.allocate_tensors()
    [input_details] = interpreter.get_input_details()
    [output_details] = interpreter.get_output_details()
    features = np.random.default_rng(0).random(input_details["shape"], np.float32)

    def run_inference():
        for _ in range(window_count // batch_size):
            interpreter.set_tensor(input_details["index"], features)
            interpreter.invoke()
            interpreter.get_tensor(output_details["index"])

    return run_inference


def create_keras_step(batch_size, frames, threads, xla):
    import tensorflow as tf
    import tf_keras as keras

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    model = build_keras_model(frames, SCALES)
    optimizer = keras.optimizers.legacy.Adam()  # its update is one kernel for each weight
    compute_loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    @tf.function(jit_compile=xla)
    def run_step(inputs, labels):
        with tf.GradientTape() as tape:
            loss = compute_loss(labels, model(inputs, training=True))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    inputs = tf.random.normal((batch_size, frames, 1, 40))
    labels = tf.random.uniform((batch_size,), maxval=12, dtype=tf.int32)
    return lambda: run_step(inputs, labels).numpy()


def branch_by_branch_port():
    """Return the network from ``Conv1d`` and ``BatchNorm1d``, one convolution per scale."""
    from torch import nn

    def create_pointwise(in_channels, out_channels, stride=1):
        convolution = nn.Conv1d(in_channels, out_channels, 1, stride, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm1d(out_channels))

    class Bottleneck(nn.Module):
        def __init__(self, stride):
            super().__init__()
            self.expand = create_pointwise(32, 96).append(nn.ReLU(inplace=True))
            self.branches = nn.ModuleList(
                nn.Conv1d(96, 96, scale, stride, scale // 2, groups=96, bias=False)
                for scale in SCALES
            )
            self.contract = nn.Sequential(
                nn.BatchNorm1d(96), nn.ReLU(inplace=True), create_pointwise(96, 32)
            )
            self.shortcut = nn.Identity()
            if stride == 2:
                self.shortcut = create_pointwise(32, 32, stride).append(nn.ReLU(inplace=True))

        def forward(self, x):
            y = self.expand(x)
            first, *others = (branch(y) for branch in self.branches)
            return (self.contract(sum(others, first)) + self.shortcut(x)).relu_()

    class Port(nn.Sequential):
        def forward(self, x, lengths=None):
            return super().forward(x.transpose(1, 2))

    return Port(
        nn.Conv1d(40, 32, 3, padding=1),
        nn.BatchNorm1d(32),
        *map(Bottleneck, STRIDES),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(32, 12),
    )
