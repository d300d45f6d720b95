"""The doctor's checks. Each stands alone, and knows of a step only its trace."""

from __future__ import annotations

from nbdl.diagnose.checks import (
    activations,
    clearing,
    divergence,
    gradients,
    labels,
    latents,
    mixing,
    modes,
    nonfinite,
    optimizers,
    shapes,
    signals,
    targets,
)
from nbdl.diagnose.checks.check import Check

ALL: tuple[type[Check], ...] = (
    optimizers.StaleOptimizer,
    optimizers.Unregistered,
    optimizers.MadeInForward,
    clearing.ClearedEarly,
    clearing.ClearedWhileAccumulating,
    clearing.NeverCleared,
    clearing.NoBackward,
    shapes.Broadcast,
    shapes.AlongTheWidth,
    mixing.MixedSamples,
    activations.DoubleActivation,
    targets.UnfitTarget,
    labels.OneClass,
    modes.TrainingInEval,
    modes.EvaluatingInTrain,
    modes.KeptGraphs,
    gradients.DeadTerms,
    latents.DetachedSample,
    latents.NoStraightThrough,
    gradients.Starved,
    divergence.Divergence,
    nonfinite.NonFinite,
    signals.UnscaledInput,
    signals.DeadUnits,
    signals.SaturatedUnits,
    signals.ExplodingGradient,
    signals.VanishingGradient,
)
