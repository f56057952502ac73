<?xml version="1.0" encoding="UTF-8"?>
{#- Only what both Ant's schema and Jenkins' junit-10 allow: no counts on the root, and no zone in a timestamp. #}
<testsuites>
{%- for suite in suites %}
  <testsuite name="{{ suite.name }}" package="{{ package }}" id="{{ loop.index0 }}" hostname="localhost" timestamp="{{ timestamp }}" time="{{ suite.seconds }}" tests="{{ suite.cases | length }}" failures="{{ suite.failures }}" errors="{{ suite.errors }}" skipped="{{ suite.skipped }}">
    <properties>
      <property name="run" value="{{ id }}"/>
      {%- for message in suite.simulated %}
      <property name="simulated" value="{{ message }}"/>
      {%- endfor %}
    </properties>
    {%- for case in suite.cases %}
    <testcase name="{{ case.name }}" classname="{{ package }}.{{ suite.name }}" time="{{ case.seconds }}"
      {%- if case.element == "skipped" %}>
      <skipped message="{{ case.message }}"/>
    </testcase>
      {%- elif case.element %}>
      <{{ case.element }} type="{{ case.status }}" message="{{ case.message }}">{{ case.details }}</{{ case.element }}>
    </testcase>
      {%- else %}/>
      {%- endif %}
    {%- endfor %}
    <system-out/>
    <system-err/>
  </testsuite>
{%- endfor %}
</testsuites>
