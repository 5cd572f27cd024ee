export * from '@chainmesh/testkit'
