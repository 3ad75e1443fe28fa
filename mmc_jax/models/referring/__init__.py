"""MUTR and SOC, which segment what a sentence describes. Arrays hold one clip, time first."""
