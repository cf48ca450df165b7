apiVersion: v2
name: hello
version: 1.0.0
description: A web page behind a generated password, with a hook that runs before each upgrade
