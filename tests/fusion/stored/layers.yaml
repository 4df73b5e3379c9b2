name: block
input: {id: -1, channels: 3, bits: 8}
layers:
  - {id: 0, op: conv, inputs: [-1], dims: {K: 16, C: 3, FY: 3, FX: 5}, stride_yx: [2, 1]}
  - {id: 1, op: depthwise, inputs: [0], dims: {G: 16, FY: 3, FX: 3}, padding_yx: [1, [0, 2]]}
  - {id: 2, op: add, inputs: [0, 1], dims: {G: 16}, bits: {I: 8, W: 8, O: 16, O_final: 8}}
  - {id: 3, name: pool, op: pool, inputs: [2], dims: {G: 16, OY: 6, OX: 10, FY: 2, FX: 2}, stride_yx: [2, 2]}
spatial:
  Meta_prototype:
    0: {D1: [K, 16], D3: [OX, 4], D4: [OY, 2]}
