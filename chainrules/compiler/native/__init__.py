"""The backend that turns a graph into machine code. `program` drives these stages:

1. `lowering` turns nodes into `statements`, each a loop over memory. What it can't lower stays a step in Python.
   It builds on `emitting`, and leaves `loops`, `algebra` and `hyperbolic` to modules of their own.
2. `fusion` groups statements that can share one loop. Each group is a kernel.
3. `layout` gives the arrays that pass between kernels their places in one workspace.
4. `kernels` and `procedures` write LLVM IR with the builders in `assembly` and `memory`, and the arithmetic in
   `instructions` and `vector_math`.
5. `jit` compiles the IR. It is the only module that imports llvmlite.
"""
