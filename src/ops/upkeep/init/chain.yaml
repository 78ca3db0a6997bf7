# Plans a change, makes it, and has it reviewed. `cohort docs chains` has every key.
#
#   cohort check change                                  # draw the plan
#   cohort run --worktree change 'Add a --verbose flag'  # start it, away from your files
#   cohort status                                        # what needs you
#   cohort land last                                     # commit it, if the tests pass on your branch
description: Plan a change, make it, and review it
chain:
  - agent: planner                  # `cohort agents` lists them
    as: plan                        # later steps can read {outputs.plan}
  # - approve: Go on with this plan?
  - agent: worker
    task: "{task}\n\nThe plan:\n{outputs.plan}"
    review: reviewer                # it reads the task and the diff, and must accept the change
    retries: 2                      # an objection, or a failure of the check in ../config.toml, goes back to it
    timeout: 1h
