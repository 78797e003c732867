data: /tmp/fixtures/data
classes:
  ground: [2]
  vegetation: [5, 4]
  building: [6]
model: edge_unet
minutes: 10.0
steps: 40
seed: 0
width: 4
depth: 1
k: 8
cell: 0.61
features: [intensity, returns]
tile_points: 256
batch_size: 2
learning_rate: 0.02
weight_decay: 0.05
sparsest: 0.15
augmentation: 1.0
class_weighting: 0.75
precision: auto
