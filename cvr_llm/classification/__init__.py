"""Zero-shot and few-shot classification of images, videos and point clouds.

Start at `tasks/`: the graph, the CLI and the review session all work through a task object.
"""
