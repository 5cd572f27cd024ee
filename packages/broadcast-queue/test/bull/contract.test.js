import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { testQueueContract } from '../contract.js'
import { testWithRedis, startRedis } from './redis.js'

testQueueContract(testWithRedis, {
  name: 'BullQueue',
  isAsync: true,
  createStorage: async t => {
    const { socket } = await startRedis(t)
    return async init => BullQueue.open(Object.assign(init, { redis: socket }))
  }
})
