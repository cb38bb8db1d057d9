from .sampler import MetaSampler as MetaSampler
