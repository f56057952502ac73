apiVersion: v2
name: sample-trainer
description: A sample in the shape of a training operator, with a CRD of its own and an instance of another's
version: 1.0.0
