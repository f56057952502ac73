apiVersion: v2
name: sample-certs
description: A sample in the shape of a certificate manager, with a CRD, an admission webhook and a hook Job
version: 1.0.0
