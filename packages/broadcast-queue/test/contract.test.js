import { InlineQueue } from '@chainmesh/broadcast-queue'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import test from 'ava'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { testQueueContract } from './contract.js'

testQueueContract(test, { name: 'InlineQueue', isAsync: false, createStorage: () => init => new InlineQueue(init) })
testQueueContract(test, {
  name: 'DurableQueue',
  isAsync: true,
  async createStorage(t) {
    const path = createTempDirectory(t)
    return init => new DurableQueue(Object.assign(init, { path }))
  }
})
