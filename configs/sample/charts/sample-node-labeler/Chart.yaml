apiVersion: v2
name: sample-node-labeler
description: A sample in the shape of node feature discovery, with a DaemonSet on every node
version: 1.0.0
