resources: [echo.yaml]
