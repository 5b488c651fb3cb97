"""The cfg keys that no layer reads, and that may be present all the same."""

_ANY_LAYER = """
    learning_rate stopbackward onlyforward dont_update burnin_update train_only_bn dontsave smooth clip
    assisted_excitation grad_centr probability dropblock dropblock_size_rel dropblock_size_abs
"""
_HEADS = """
    jitter resize random rescore bias_match absolute thresh ignore_thresh truth_thresh iou_thresh
    iou_thresh_kind iou_loss max max_delta focal_loss label_smooth_eps objectness_smooth counters_per_class
    object_scale noobject_scale class_scale coord_scale mask_scale show_details
    iou_normalizer cls_normalizer obj_normalizer delta_normalizer uc_normalizer
"""

TRAINING_ONLY = frozenset((_ANY_LAYER + _HEADS).split())

_SWITCHES = """
    antialiasing binary xnor bin_output flipped dontload dontloadscales numload maxpool_depth reverse
    background scale_wh flatten extra cbn sway rotate stretch stretch_sway coordconv
"""

NEUTRAL = dict.fromkeys(_SWITCHES.split(), 0) | {"dilation": 1, "coords": 4}
"""Features that are not implemented, each with the value that turns it off."""
