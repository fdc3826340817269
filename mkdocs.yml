site_name: fedbotorch
site_description: Private federated Bayesian optimisation on PyTorch and BoTorch
theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
nav:
  - Concepts: index.md
  - A first real campaign: start.md
  - Guides:
      - Simulating: simulating.md
      - Choosing a method and a budget: choosing.md
      - Tuning real training runs: training.md
      - Lightning, Transformers and clusters: frameworks.md
      - Real sites: sites.md
      - A secure sum: secure.md
      - BoTorch: botorch.md
      - Optuna: optuna.md
      - Extending: extending.md
      - Deployment with Flower: deployment.md
      - Bandits: bandits.md
      - Gossip nodes: gossip.md
  - Reference:
      - Privacy: privacy.md
      - Methods: methods.md
      - Command line: cli.md
      - API: api.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: [to_json, from_json, posterior, condition_on_observations, fantasize, subset_output]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
