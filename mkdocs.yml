site_name: chainrules
site_description: Write a derivative once in NumPy, have it checked, and use it in every engine.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [tables.css]
markdown_extensions: [tables, pymdownx.superfences, {pymdownx.highlight: {noclasses: true}}, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, heading_level: 3, show_bases: false, docstring_section_style: list, filters: ["!^_"], merge_init_into_class: true}
nav:
  - Overview: index.md
  - For authors: [rules.md, checking.md, custom-types.md, black-boxes.md, engines.md, migrating.md]
  - For users: [differentiating.md, vmap.md, sparsity.md, foreign-code.md, scipy.md, solvers.md, bijectors.md, compile.md, scan.md, dask.md]
  - For engine builders: [engine-builders.md]
  - Reference: [conventions.md, limits.md, performance.md, coverage.md, api.md]
