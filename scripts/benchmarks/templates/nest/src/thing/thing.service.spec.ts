import { Test, TestingModule } from '@nestjs/testing';
import { ThingService } from './thing.service';

describe('ThingService', () => {
  let it_: ThingService;
  beforeEach(async () => {
    const module: TestingModule = await Test.createTestingModule({ providers: [ThingService] }).compile();
    it_ = module.get(ThingService);
  });
  it('is defined', () => { expect(it_).toBeDefined(); });
  it('creates', () => { it_.create({ name: 'a', amount: 1 }); expect(it_.findAll()).toHaveLength(1); expect(it_.findOne(1).name).toBe('a'); });
  it('refuses', () => { expect(() => it_.create({ name: 'a', amount: -1 })).toThrow('amount'); });
  it('misses', () => { expect(() => it_.findOne(1)).toThrow(); });
});
