# How dptrain sets Hydra up.
hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}  # to the microsecond, so that launches never share one
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}  # each job gets a numbered folder inside
  output_subdir: null  # the run writes its own config.yaml, once it knows that the folder is free
  job:
    name: dptrain
    chdir: false  # either way, paths are relative to where the command was typed
  callbacks:
    sweep:
      _target_: dptrain.cli.sweep.SweepStart  # finds the sweep's folder for the closing table
  help:
    app_name: dptrain
    template: |
      dptrain trains PyTorch models with differential privacy.

        dptrain [overrides]                       train: dptrain clip=global noise.multiplier=1.1
        dptrain -m clip=global,per_layer          sweep
        dptrain check [overrides]                 how a run would read the data, and what would stop it
        dptrain epsilon [overrides]               the budget of a run, without training
        dptrain tune KEY=a,b,c [overrides]        search privately, and keep the best run
        dptrain budget ACCOUNT                    what the runs on a privacy.account have spent
        dptrain resume RUN                        continue a run that was stopped
        dptrain evaluate RUN [INPUT]              test metrics of a finished run
        dptrain predict RUN INPUT -o FILE.csv     one prediction for each input row
        dptrain generate RUN INPUT -o FILE.csv    complete each prompt; or with --count N, sample N texts
        dptrain explain RUN                       what each column of a table contributes
        dptrain export RUN -o DIR                 the files to hand over, for ONNX or transformers
        dptrain report RUN_OR_SWEEP               write report.html again
        dptrain audit [overrides]                 attack the mechanism, for a lower bound on epsilon
        dptrain [overrides] --cfg job --resolve   the settings that a run would use
        dptrain -sc install=bash                  a script for tab completion, to eval; also zsh and fish

      Choose one option of a group with GROUP=OPTION:

      $APP_CONFIG_GROUPS
      Change a setting with GROUP.KEY=VALUE. Suggested values come from the model or the dataset.

      $CONFIG
      hydra.run.dir=DIR chooses the run folder. --hydra-help lists Hydra's own flags.
