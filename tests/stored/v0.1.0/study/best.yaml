data: /tmp/fixtures/data
classes:
  ground: [2]
  vegetation: [5, 4]
  building: [6]
model: dgcnn
minutes: 10.0
steps: 4
seed: 0
width: 2
depth: 1
k: 32
cell: 1.0
features: [intensity, returns]
tile_points: 256
batch_size: 2
learning_rate: 0.03713789905160013
weight_decay: 0.022027035774715913
sparsest: 0.15
augmentation: 0.4356401832513137
class_weighting: 0.328404363414621
precision: auto
