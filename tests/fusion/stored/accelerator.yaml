# A small accelerator whose one buffer holds inputs, weights and outputs.
# The tests cite its line numbers.
name: small
memories:
  sums:
    size: 64
    r_cost: 0.02
    w_cost: 0.03
    latency: 1
    operands: [O]
    ports:
      - {name: r_port_1, type: read, bandwidth_min: 16, bandwidth_max: 16,
         allocation: ['O, tl', 'O, th']}
      - {name: w_port_1, type: write, bandwidth_min: 16, bandwidth_max: 16, allocation: ['O, fl', 'O, fh']}
    served_dimensions: [D2]
  buffer:
    size: 65536
    r_cost: 9
    w_cost: 11
    latency: 1
    operands: [I1, I2, O]
    ports:
      - name: rw_port_1
        type: read_write
        bandwidth_min: 32
        bandwidth_max: 256
        allocation: ['I1, tl', 'I1, fh', 'I2, tl', 'I2, fh', 'O, tl', 'O, fl', 'O, th', 'O, fh']
    served_dimensions: [D1, D2]
  dram:
    size: 8000000000
    r_cost: 600
    w_cost: 650
    latency: 1
    operands: [I1, I2, O]
    ports:
      - name: rw_port_1
        type: read_write
        bandwidth_min: 64
        bandwidth_max: 64
        allocation: ['I1, tl', 'I2, tl', 'O, tl', 'O, fl']
    served_dimensions: [D1, D2]
operational_array:
  unit_energy: 0.05
  dimensions: [D1, D2]
  sizes: [8, 4]
