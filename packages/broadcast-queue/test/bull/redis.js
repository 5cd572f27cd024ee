import { RedisServer } from '@chainmesh/testkit/cluster'
import test from 'ava'

const isRedisInstalled = RedisServer.isInstalled()
if (!isRedisInstalled && process.env.CHAINMESH_REQUIRE_REDIS)
  throw new Error('CHAINMESH_REQUIRE_REDIS is set, but redis-server is not on the PATH')

export function testWithRedis(title, body) {
  if (isRedisInstalled) test.serial(title, body)
  else test.skip(`${title} (redis-server is not on the PATH)`, body)
}

export async function startRedis(t, settings) {
  const server = await RedisServer.create(settings)
  t.teardown(() => server.close())
  return server
}
