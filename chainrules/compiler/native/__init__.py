"""The backend that turns a graph into machine code. `program` drives these stages:

1. `lowering` turns nodes into `statements`, each a loop over memory. What it can't lower stays a step in Python.
2. `fusion` groups statements that can share one loop. Each group is a kernel.
3. `layout` gives the arrays that pass between kernels their places in one workspace.
4. `kernels` writes LLVM IR with the builder in `assembly`, and the arithmetic in `instructions` and `vector_math`.
5. `jit` compiles the IR. It is the only module that imports llvmlite.
"""
