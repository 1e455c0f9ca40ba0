//! CogniAnchor Fusion: linear cross-attention from text to image, for burn.
